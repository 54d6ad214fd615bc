"""Runs a conversation through the core on SQLite, then reopens it under changed schemas."""

from tempfile import TemporaryDirectory

from pydantic import BaseModel

from threadstore.reference import open_store
from threadstore.reference.core import Agent, Core, Suspension, Tool


class Trip(BaseModel):
    """The tool's input when the thread is written."""

    port: str


class TripV2(BaseModel):
    """The tool's input when the thread is reopened."""

    harbour: str  # was `port`


with TemporaryDirectory() as directory, open_store(f"sqlite:///{directory}/threads.db") as store:
    book = Tool(input=Trip, output=int, suspensions={"confirm": Suspension(payload=str, response=bool)})
    thread = Core(store, Agent("ferry", tools={"book": book})).create("tenant-1", "trip")

    run = thread.send("Book the ferry to Oban")
    call = {"type": "tool-book", "toolCallId": "c1", "state": "input-available", "input": {"port": "Oban"}}
    thread.record_step(run, {"parts": [call]}, usage={"inputTokens": 9, "outputTokens": 4, "totalTokens": 13})
    thread.suspend(run, "c1", "confirm", "It costs 12 pounds. Go on?")
    [action] = thread.wait(run)

    thread.send("And a hotel?")  # waits for its own run
    thread.send("A window seat, please", mode="steer")  # joins this one

    run = thread.submit_action(action, True)
    print("running", thread.begin_tool(run, "c1"))
    thread.record_tool_output(run, "c1", 4711)
    thread.steer(run)
    thread.record_step(run, "Booking 4711, by the window.")
    thread.complete(run)

    run = thread.admit()
    thread.fail(run, {"code": "overloaded", "message": "The model is busy."})
    run = thread.regenerate()
    thread.record_step(run, "The Harbour Inn has rooms.")
    thread.complete(run)

    updated_agent = Agent("ferry", tools={"book": Tool(input=TripV2, output=str)})
    core = Core(store, updated_agent, on_warning=lambda warning: print(f"{warning.place}: {warning.reason}"))
    state = core.open("tenant-1", "trip").get_state()
    for message in state["messages"]:
        part = message["parts"][0]
        print(f"{message['role']:>9}:", part.get("text") or (part["input"], part["output"]))
    print([run["status"] for run in state["runs"]], state["usage"]["totalTokens"], "tokens")
