from turnout.plurals import counted, portion


def test_a_noun_agrees_with_its_number():
    assert [counted(count, "old copy") for count in (0, 1, 1024)] == ["0 old copies", "1 old copy", "1,024 old copies"]
    assert counted(2, "key") == "2 keys"
    assert [portion(0, 1, "topic"), portion(1, 2, "topic")] == ["0 of 1 topic", "1 of 2 topics"]
