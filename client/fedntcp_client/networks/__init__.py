"""Training and explaining networks at the site. These modules import torch."""
