"""What the gradient attacks share: a model under attack, and the gradient of its loss for every node pair."""
