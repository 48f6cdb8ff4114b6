"""report.html: one offline page for every task."""
