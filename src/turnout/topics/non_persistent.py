"""A non-persistent topic: a message goes to the consumers that can take it at that moment, and is then gone."""

from turnout.topics.topic import Topic


class NonPersistentTopic(Topic):
    """Pulsar's `NonPersistentTopic`. Each append is dispatched at once, and whatever no consumer took counts as
    dropped.
    """

    def _wake_subscriptions(self) -> None:
        end = self.log.index.end
        for subscription in self.subscriptions.values():
            if subscription.is_stopped or not subscription.backlog:
                continue
            reached = subscription.dispatcher.send_now() if subscription.dispatcher else subscription.cursor.acks.floor
            subscription.drops.add(end - max(reached, subscription.cursor.acks.floor), 0)
            subscription.ack_below(end)
