"""The convolutional example, shortened to the demo's small files."""

import test_demo

demo = test_demo.demo


def test_it_learns_and_stops_its_workers(demo, tmp_path):
    script = test_demo.DEMO.with_name("convnet.sh")
    printed = demo.with_env(DEMO=script, TEST_IMAGES=100).shell('"$DEMO"')
    assert "epoch 3 of 3: loss" in printed
    assert test_demo.accuracy(printed) > 95
    assert list(tmp_path.glob("tensord-*")) == []
