verbs_sources = files('verbs.c')
