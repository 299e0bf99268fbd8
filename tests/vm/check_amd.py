"""The AMD profile: bandwidth in eighths of a GB/s, and masks with gaps."""

from tests.vm.guest import MOUNT, group_of, schemata


def test_percentages_rates_and_sparse_masks(guest):
    guest.policy.write_text(
        "classes:\n  LS: {mb: 100%}\n  BE: {l3: {0: 0x505, 2: 0-30%}, mb: {0: 30%, 2: 2GB/s}}\n"
    )
    (MOUNT / "schemata").write_text("MB:0=100;2=100\n")  # The default group is no guide.
    assert group_of(guest.start("crun", "--class=BE").pid) == "BE"
    assert schemata("BE") == {"L3:0=0505;2=001f", "MB:0=48;2=16"}
    guest.ctl("apply")
    assert schemata("LS") == {"L3:0=ffff;2=ffff", "MB:0=2048;2=2048"}
    drawn = guest.ctl("status").stdout
    assert "unlimited" in drawn
    assert "6000 MB/s (id 0), 2000 MB/s (id 2)" in drawn
