"""Former names of `events`, kept for the frameworks whose hooks use them."""

from shunter.controller.api.events import Event, EventReason

Notice = Event
Topic = EventReason
