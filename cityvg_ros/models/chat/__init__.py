"""Language and vision-language models, in this process or at an endpoint."""
