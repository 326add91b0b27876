"""What the tests of several folders share: Java servers, raw clients, failpoints and a few verbs."""
