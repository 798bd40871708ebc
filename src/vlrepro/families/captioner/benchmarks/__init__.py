"""Sets of items that ask which caption fits an image: their files, storage and figures."""
