# Products, layers and losses.
