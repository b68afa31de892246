"""Training a segmentation network at a site, and judging it against the site's own contours."""
