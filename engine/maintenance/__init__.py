"""Work that no request asks for. `jobs.py` lists what each server runs in the background."""
