doctor_sources = files()
