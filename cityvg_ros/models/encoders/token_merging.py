"""Token merging: a transformer's later layers see one token for each cluster of similar ones.

As in ToMe, a cluster is its tokens' mean, and draws attention in proportion to its size. The clusters are Ward's, which
keep SigLIP's embeddings closer than bipartite matching does.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor
from torch.nn import functional

from cityvg_ros.geometry.arrays import Array


class MergedTokens:
    """The (N, K, D) means of the clusters of (N, L, D) tokens on the CPU, and the (N, K) logarithms of their sizes."""

    def __init__(self, tokens: Tensor, count: int) -> None:
        self._clusters = torch.from_numpy(np.stack([_cluster(each, count) for each in tokens.float()]))  # (N, L)
        members = functional.one_hot(self._clusters, count).mT.float()  # (N, K, L)
        sizes = members.sum(2)  # 0 where equal tokens leave fewer clusters; those draw no attention
        self.means = (members @ tokens.float() / sizes.clamp(min=1)[..., None]).to(tokens.dtype)
        self.log_sizes = sizes.log().to(tokens.dtype)

    def unmerge(self, outputs: Tensor) -> Tensor:
        """Give each token the row of (N, K, D) outputs that belongs to its cluster."""
        return outputs[torch.arange(len(outputs))[:, None], self._clusters]


def _cluster(tokens: Tensor, count: int) -> Array:
    """Return (L,) numbers below `count` for (L, D) tokens."""
    normed = functional.layer_norm(tokens, tokens.shape[1:])
    distances = squareform(torch.cdist(normed, normed).numpy(), checks=False)
    return np.asarray(fcluster(linkage(distances, "ward"), count, "maxclust") - 1, np.int64)
