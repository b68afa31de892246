"""Pages and pictures for the site's own staff. None of them leaves the site."""
