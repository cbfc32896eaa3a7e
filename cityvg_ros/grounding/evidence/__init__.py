"""How well each object fits a noun phrase: by label, embedding, colour and size."""
