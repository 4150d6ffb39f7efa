"""Runs jobs with and without gpuprof, and sets what it says against what others say."""
