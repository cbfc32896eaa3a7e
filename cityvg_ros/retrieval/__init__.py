"""CityVG's retrieval: a caption for each object, clusters of them, and a sentence encoder adapted to the scene."""
