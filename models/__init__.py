"""Networks, LambdaMART, their training and their bundled weights. Arrays in, arrays out."""
