"""Bags that rosbags wrote. Picture k comes at k / 10 s, and its red is 10k."""

import sqlite3
import sys
from contextlib import closing
from io import BytesIO

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

rosbags = pytest.importorskip("rosbags")

from rosbags import rosbag1, rosbag2  # noqa: E402
from rosbags.typesys import Stores, get_types_from_msg, get_typestore  # noqa: E402

DRIVE = "ackermann_msgs/msg/AckermannDrive"
DRIVE_FIELDS = ("steering_angle", "steering_angle_velocity", "speed", "acceleration", "jerk")


class Bag:
    def __init__(self, folder, kind):
        self.path, self.kind, self.sent = folder / f"drive{'.bag' * (kind == 'ros1')}", kind, []
        self.store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.ROS2_JAZZY)
        for name, text in (
            (DRIVE, "\n".join(f"float32 {field}" for field in DRIVE_FIELDS)),
            (f"{DRIVE}Stamped", "std_msgs/Header header\nAckermannDrive drive"),
        ):
            self.store.register(get_types_from_msg(text, name))

    def make(self, name, *values):
        return self.store.types[name.replace("/", "/msg/")](*values)

    def stamped(self, name, *values):
        stamp = [0] * (self.kind == "ros1") + [self.make("builtin_interfaces/Time", 0, 0), ""]
        return self.make(name, self.make("std_msgs/Header", *stamp), *values)

    def twist(self, speed, turn, sideways=0.0):
        parts = (speed, sideways, 0), (0, 0, turn)
        return self.make(
            "geometry_msgs/Twist", *(self.make("geometry_msgs/Vector3", *p) for p in parts)
        )

    def raw(self, rows, encoding, width=8):
        padded = np.pad(np.uint8(rows).reshape(len(rows), -1), ((0, 0), (0, 4)))
        shape = len(rows), width, encoding, 0, padded.shape[1]
        return self.stamped("sensor_msgs/Image", *shape, padded.ravel())

    def compressed(self, data):
        return self.stamped("sensor_msgs/CompressedImage", "png", np.frombuffer(data, np.uint8))

    def film(self, numbers, topic="/camera/image_raw"):
        for k in numbers:
            if topic.endswith("compressed"):
                Image.new("RGB", (8, 6), (10 * k, 1, 2)).save(file := BytesIO(), "png")
                self.send(topic, k / 10, self.compressed(file.getvalue()))
            else:
                self.send(topic, k / 10, self.raw(np.tile([2, 1, 10 * k], (6, 8, 1)), "bgr8"))

    def odometry(self, time, x, angle):
        place = self.make("geometry_msgs/Point", x, 1, 0)
        turn = self.make("geometry_msgs/Quaternion", 0, 0, np.sin(angle / 2), np.cos(angle / 2))
        pose, spread = self.make("geometry_msgs/Pose", place, turn), np.zeros(36)
        pose = self.make("geometry_msgs/PoseWithCovariance", pose, spread)
        twist = self.make("geometry_msgs/TwistWithCovariance", self.twist(0, 0), spread)
        self.send("/odom", time, self.stamped("nav_msgs/Odometry", "", pose, twist))

    def send(self, topic, time, message):
        self.sent.append((1_700_000_000 * 10**9 + round(time * 1e9), topic, message))

    def write(self):
        if self.kind == "ros1":
            writer, serialize = rosbag1.Writer(self.path), self.store.serialize_ros1
        else:
            storage = rosbag2.StoragePlugin["MCAP" if self.kind == "mcap" else "SQLITE3"]
            writer = rosbag2.Writer(self.path, version=9, storage_plugin=storage)
            serialize = self.store.serialize_cdr
        with writer:
            kinds = {topic: message.__msgtype__ for _, topic, message in self.sent}
            made = {t: writer.add_connection(t, k, typestore=self.store) for t, k in kinds.items()}
            for time, topic, message in sorted(self.sent, key=lambda sent: sent[0]):
                writer.write(made[topic], time, serialize(message, kinds[topic]))
        return self.path


def reds(data):
    return [(episode.frames[:, 0, 0, 0] // 10).tolist() for episode in data]


@pytest.mark.parametrize("kind", ["ros1", "sqlite", "mcap"])
@pytest.mark.parametrize("camera", ["/camera/image_raw", "/camera/compressed"])
def test_each_step_gets_the_commands_in_force_and_each_frame_its_pose(
    source, imported, kind, camera
):
    bag = Bag(source, kind)
    bag.film([*range(6), *range(20, 23)], camera)
    for time, speed, turn in ((0.05, 1, 0), (0.225, 0, 1), (1, 0.5, -1)):
        bag.send("/cmd_vel", time, bag.twist(speed, turn))
    for time in np.arange(0, 2.4, 0.07):
        bag.odometry(time, 2 * time, 3 + time)
    path = bag.write()
    for given in (source, path, *path.glob("*.mcap"), *path.glob("*.db3")):
        data = imported(given)
        assert reds(data) == [[1, 2, 3, 4, 5], [20, 21, 22]]
    assert data[0].frames[0, 5, 7].tolist() == [10, 1, 2]
    assert_allclose(data.actions[0], [[1, 0], [0.25, 0.75], [0, 1], [0, 1]], atol=1e-6)
    assert_allclose(data.actions[1], [[0.5, -1]] * 2)
    assert_allclose(data[0].poses[:2], [[0.2, 1, 3.1], [0.4, 1, 3.2 - 2 * np.pi]])
    assert data.source["action_parts"] == ["linear.x", "angular.z"]
    assert_allclose(imported(path, rate=5).actions[0], [[0.625, 0.375], [0, 1]], atol=1e-6)


def test_topics_are_chosen_by_one_rule_or_by_name(source, imported, refused, capsys):
    bag = Bag(source, "mcap")
    for topic in ("/eye", "/eye/compressed"):
        bag.film(range(3), topic)
    bag.send("/depth/image", 0, bag.raw(np.zeros((6, 16)), "16UC1"))
    drive = bag.make("ackermann_msgs/AckermannDrive", 0.25, 0, 2, 0, 0)
    bag.send("/drive", 0, bag.stamped("ackermann_msgs/AckermannDriveStamped", drive))
    bag.send("/joy", 0, bag.stamped("sensor_msgs/Joy", np.float32([0.5, -1]), np.int32([1])))
    bag.send("/gas", 0.1, bag.make("std_msgs/Float32", 3))
    path = bag.write()
    assert imported(path).actions[0].tolist() == [[0.25, 2]] * 2
    assert "Not used: /joy" in capsys.readouterr().err
    assert imported(path, columns="/joy").actions[0].tolist() == [[0.5, -1]] * 2
    assert imported(path, columns="/joy:buttons.0,/gas").actions[0].tolist() == [[1, 3]]
    refused(path, "'axes.2' is unknown", columns="/joy:axes.2")
    refused(path, "encoding '16UC1'", camera="/depth/image")


def test_unclear_topics_are_asked_for(source, imported, refused):
    bag = Bag(source, "ros1")
    for side in ("left", "right"):
        bag.film(range(3), f"/{side}/image")
        bag.send(f"/{side}/cmd", 0, bag.twist(1, 0, 0.5))
    path = bag.write()
    refused(path, "/left/image, /right/image.*--camera")
    refused(path, "/left/cmd, /right/cmd.*--columns", camera="/left/image")
    data = imported(path, camera="/left/image", columns="/left/cmd")
    assert data.actions[0].tolist() == [[1, 0, 0.5]] * 2


def test_an_old_bag_without_definitions_and_with_faults(source, imported, capsys):
    bag = Bag(source, "sqlite")
    bag.film([0, 1, *range(3, 10)], "/camera/compressed")
    bag.send("/camera/compressed", 0.2, bag.compressed(b""))
    bag.send("/drive", 0, bag.make("ackermann_msgs/AckermannDrive", 0.25, 0, 2, 0, 0))
    bag.odometry(0, 0, 0)
    with closing(sqlite3.connect(next(bag.write().glob("*.db3")))) as database, database:
        database.execute("DELETE FROM message_definitions")
    data = imported(bag.path)
    assert reds(data) == [[0, 1], [*range(3, 10)]]
    assert not data.has_poses
    told = capsys.readouterr().err
    assert "unreadable pictures: 0.20 s" in told
    assert "/odom has gaps" in told


@pytest.mark.parametrize(
    ("encoding", "tile", "colour"),
    [
        ("rgba8", [[200, 100, 50, 9]], [200, 100, 50]),
        ("mono8", [[77]], [77] * 3),
        ("bayer_rggb8", [[200, 100], [100, 50]], [200, 100, 50]),
        ("yuv422", [[90, 81, 240, 81]], [255, 0, 0]),
        ("yuv422_yuy2", [[81, 90, 81, 240]], [255, 0, 0]),
    ],
)
def test_raw_encodings(source, imported, encoding, tile, colour):
    bag, across = Bag(source, "ros1"), 8 if encoding in ("rgba8", "mono8") else 4
    for time in (0, 0.1):
        bag.send("/image", time, bag.raw(np.tile(tile, (6 // len(tile), across)), encoding))
    bag.send("/cmd_vel", 0, bag.twist(1, 0))
    data = imported(bag.write())
    assert_allclose(data[0].frames * 1.0, np.tile(colour, (2, 6, 8, 1)), atol=3)
    assert_array_equal(data.actions[0], [[1, 0]])


def test_a_cut_bag_and_a_missing_extra_are_named(source, refused, monkeypatch):
    bag = Bag(source, "ros1")
    bag.film(range(3))
    refused(bag.write(), "no topics of Twist.*/camera/image_raw")
    bag.path.write_bytes(bag.path.read_bytes()[:-300])
    refused(source, r"drive\.bag: it is not a readable bag")
    monkeypatch.setitem(sys.modules, "rosbags", None)
    refused(source, "rosbags is not installed")
