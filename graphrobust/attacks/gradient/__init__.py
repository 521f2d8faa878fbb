"""What the gradient attacks share: a model's loss, and its gradient for every node pair."""
