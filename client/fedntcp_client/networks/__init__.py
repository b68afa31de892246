"""Training and explaining networks at the site. All but `heap` import torch."""
