"""What is minimised: value, gradient and curvature."""
