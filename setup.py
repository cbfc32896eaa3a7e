"""The install without ROS: the `cityvg` command and the Python API. colcon uses CMakeLists.txt instead."""

from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

manifest = ElementTree.parse(Path(__file__).with_name("package.xml"))

setup(
    name="cityvg_ros",
    version=manifest.findtext("version"),
    description=manifest.findtext("description"),
    license=manifest.findtext("license"),
    python_requires=">=3.10",
    packages=[*find_packages(include=["cityvg_ros*"]), "cityvg_ros.share"],
    package_dir={"cityvg_ros": "cityvg_ros", "cityvg_ros.share": "config"},  # the presets
    package_data={"": ["*.yaml", "*.sql", "*.npz"]},
    install_requires=[
        "gsplat>=1.5.3,<1.6",
        "huggingface-hub>=1.0",
        "laspy[lazrs]>=2.5",
        "lazrs>=0.5",
        "num2words>=0.5",  # SmolVLM2's processor does not load without it
        "numba>=0.59",
        "numpy>=1.26",
        "openai>=2.0",
        "opencv-python-headless>=4.8",
        "osmium>=4",
        "pillow>=10.1",
        "pydantic>=2.6",
        "pyproj>=3.6",
        "pyspellchecker>=0.8",
        "python-neo-lzf>=0.3",
        "pyyaml>=6",
        "rapidfuzz>=3",
        "rich>=13",
        "rosbags>=0.11",
        "safetensors>=0.4",
        "scikit-image>=0.22",
        "scipy>=1.11",
        "sentence-transformers>=6",
        "shapely>=2.1",
        "threadpoolctl>=3.1",
        "tokenizers>=0.21",
        "torch>=2.4",
        "transformers>=5.0,<6",
        "trimesh>=4.6",
        "typer>=0.12",
        "viser>=1.1,<2",
        "websockets>=13.1",
    ],
    extras_require={
        "dev": [
            "accelerate>=1.1",  # this, fastapi and uvicorn are for `transformers serve`
            "fastapi",
            "import-linter>=2.18",
            "mypy>=2.5,<2.6",
            # Elsewhere, as on a Jetson, torchvision must be the vendor's. The tests of these three are skipped there.
            "open-clip-torch>=3.0; platform_machine == 'x86_64'",
            "open3d>=0.19; platform_machine == 'x86_64' and python_version < '3.13'",
            "segment-anything; platform_machine == 'x86_64'",
            "playwright",
            "plyfile",
            "pye57>=0.4; platform_machine == 'x86_64'",
            "pytest>=8",
            "pytest-xdist>=3",
            "ray>=2.40",
            "ruff>=0.17,<0.18",
            "setuptools>=70.1",  # builds a wheel by itself
            "types-PyYAML",
            "uvicorn",
        ],
        "clip": ["open-clip-torch>=3.0"],
        "sam": ["segment-anything", "torchvision"],
        "icp": ["open3d>=0.19"],
        "e57": ["pye57>=0.4"],
        "cluster": ["ray>=2.40"],
        "benchmarks": ["open3d", "segment-anything", "torchvision"],
    },
    entry_points={"console_scripts": ["cityvg = cityvg_ros.cli.main:main"]},
)
