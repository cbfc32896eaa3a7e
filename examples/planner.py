"""A planner in miniature: it grounds a description, asks back while several things fit, and sends Nav2 there.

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


def ask(question):
    """Speech could stand in for the screen and the keyboard."""
    print(question, "(Enter gives up.)", flush=True)
    return sys.stdin.readline().strip()


def resolve(grounder, description):
    answer = grounder.ground(description, SECONDS)
    for _ in range(QUESTIONS):
        unsure = next((step for step in answer.steps or [answer] if step.status == Grounding.AMBIGUOUS), None)
        if not (unsure and (reply := ask(unsure.question))):
            break
        answer = grounder.reply(answer, reply, SECONDS)
    return answer


def go_to(node, description):
    """Returns None, or why the robot stays."""
    grounder, goals = GroundClient(node), node.create_publisher(PoseStamped, "goal_pose", 1)
    answer = resolve(grounder, description)
    if not all(step.has_approach for step in answer.steps or [answer]):  # which only a found one has
        return f"Staying here. {answer.reasoning}"
    if answer.intent != "go":  # a question has an answer, but sends the robot nowhere
        return f"Staying here, since that was a question. {answer.reasoning}"
    grounder.wait(goals.get_subscription_count, "Nav2 to listen on goal_pose", SECONDS)
    for at, step in enumerate(answer.steps or [answer]):
        if at and not ask(f"Next is the {step.objects[0].label}. Type 'go' once the robot has arrived."):
            return "Stopping before the last destination."
        goals.publish(step.approach)
        if not goals.wait_for_all_acked(Duration(seconds=SECONDS)):
            return "Nav2 has not confirmed the goal."
        place, thing = step.approach.pose.position, step.objects[0]
        print(f"Driving to ({place.x:.2f}, {place.y:.2f}), in front of {thing.label} {thing.id}.")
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
