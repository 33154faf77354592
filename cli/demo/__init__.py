"""`onward demo`: the incidents that Onward exists to prevent, played against a real server."""
