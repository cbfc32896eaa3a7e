"""A planner in miniature: it grounds a description, asks again while several things fit, and sends Nav2 there.

    python examples/planner.py "the cup"

It publishes `goal_pose` itself, so leave the grounder's `relay` off. Exits with 0 once Nav2 has the goal, else with 1.
"""

import sys

import rclpy
from geometry_msgs.msg import PoseStamped
from rclpy.duration import Duration
from rclpy.utilities import remove_ros_args

from cityvg_ros.msg import Grounding
from cityvg_ros.nodes.client import GroundClient, RejectedError

QUESTIONS = 3
SECONDS = 30


def ask_which(answer):
    """A language model, or speech, could stand in for the keyboard."""
    print(f"{len(answer.objects)} things fit {answer.query!r}:")
    for thing in answer.objects:
        print(f"  {thing.name or thing.label} at ({thing.center.position.x:.1f}, {thing.center.position.y:.1f})")
    print("Describe the one you mean, or press Enter to give up:", flush=True)
    return sys.stdin.readline().strip()


def resolve(grounder, description):
    answer = grounder.ground(description, SECONDS)
    for _ in range(QUESTIONS):
        if answer.status != Grounding.AMBIGUOUS or not (description := ask_which(answer)):
            break
        answer = grounder.ground(description, SECONDS)
    return answer


def go_to(node, description):
    """Returns None, or why the robot stays."""
    grounder, goals = GroundClient(node), node.create_publisher(PoseStamped, "goal_pose", 1)
    answer = resolve(grounder, description)
    if not answer.has_approach:  # which only a found answer has
        return f"Staying here. {answer.reasoning}"
    if answer.intent != "go":  # a question has an answer, but sends the robot nowhere
        return f"Staying here, since that was a question. {answer.reasoning}"
    grounder.wait(goals.get_subscription_count, "Nav2 to listen on goal_pose", SECONDS)
    goals.publish(answer.approach)
    if not goals.wait_for_all_acked(Duration(seconds=SECONDS)):
        return "Nav2 has not confirmed the goal."
    at = answer.approach.pose.position
    print(f"Driving to ({at.x:.2f}, {at.y:.2f}), in front of {answer.objects[0].label} {answer.objects[0].id}.")
    return None


def main():
    words = remove_ros_args()[1:]
    if not words:
        return __doc__
    rclpy.init()
    try:
        return go_to(rclpy.create_node("planner_example"), " ".join(words))
    except (TimeoutError, RejectedError) as error:
        return f"Staying here: {error}."
    finally:
        rclpy.try_shutdown()


if __name__ == "__main__":
    sys.exit(main())
