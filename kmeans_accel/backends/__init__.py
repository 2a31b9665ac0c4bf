"""Where rows live and distances are computed."""
