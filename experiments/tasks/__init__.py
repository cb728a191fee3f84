"""What differs between tasks: data, model, loss, metrics and served functions."""
