from bot import Agent


def stock(item: str) -> int:
    """How many of an item are in the warehouse."""
    return {"bolts": 1200, "nuts": 40}.get(item, 0)


agent = Agent(name="Stores", instructions="Answer questions about stock.", tools=[stock], message_steering=True)
agent.serve(busy_mode="steer")
