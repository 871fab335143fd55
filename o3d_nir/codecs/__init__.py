"""One folder a codec, with its walks, its encoder and its torch networks. `registry` lists them."""
