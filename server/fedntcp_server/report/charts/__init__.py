"""SVG charts. A general plotting library takes longer to import than the whole report takes to write."""
