"""CityVG's retrieval: captions, clusters and the adapted encoder."""
