"""A vision-language model as the judge of a few candidates."""
