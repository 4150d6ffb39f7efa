"""Measures what gpuprof and its peers cost. docs/performance.md has the method."""
