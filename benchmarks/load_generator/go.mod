module turnout.test/load_generator

go 1.25.0
