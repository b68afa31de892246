"""All that a site can be asked, by topic, with the reply to each request."""
