"""Automatic contours at a site: training samples, a round of training, judging a network, and using one."""
