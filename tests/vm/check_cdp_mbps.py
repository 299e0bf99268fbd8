"""The Intel profile, mounted with cdp and mba_MBps."""

from tests.vm.guest import MOUNT, group_of, groups, schemata


def test_one_value_writes_both_lines_and_two_write_them_apart(guest):
    guest.policy.write_text(
        "classes:\n  LS: {l3: 10-50%, mb: 100%}\n"
        "  BE: {l3: {code: 0x3, data: {2: 0x30}}, mb: [50%, 1234MB/s]}\n"
    )
    assert group_of(guest.start("runc", "--class=BE").pid) == "BE"
    assert schemata("BE") == {"L3CODE:0=003;2=003", "L3DATA:0=7ff;2=030", "MB:0=1234;2=1234"}
    guest.ctl("apply")
    unlimited = "MB:0=4294967295;2=4294967295"
    assert schemata("LS") == {"L3CODE:0=03c;2=03c", "L3DATA:0=03c;2=03c", unlimited}


def test_a_percentage_is_refused_even_if_the_default_group_looks_like_one(guest):
    (MOUNT / "schemata").write_text("MB:0=100;2=100\n")
    said = guest.ctl("apply", status=2).stderr
    assert "line 3: class BE: this mount has mba_MBps and takes rates, not 85%" in said
    assert groups() == []
