"""Teaching by recorded runs: the start page's story, the fault gallery, and demos."""
