"""What the model is shown: the request, its size, and how it is shortened."""
