# Turns --help into the layout that help2man knows.
s/^[A-Z][A-Za-z ]{,24}$/&:/
s/^(  --[-a-z]+ [A-Z]+) ([a-z])/\1  \2/
s/^  (weft[-a-z]* )/  $ \1/
