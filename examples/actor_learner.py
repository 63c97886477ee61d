"""Actors play a small game and a learner improves their policy: python examples/actor_learner.py

Each actor has a pipe to the learner: episodes go one way, and weights the other. Half-way, an actor is
killed. The learner sees its pipe end, and starts another."""

import itertools

import numpy as np

import shmring

ACTORS, UPDATES, STEPS, FEATURES, ACTIONS = 3, 300, 256, 16, 4
BEST_WEIGHTS = np.random.default_rng(0).normal(size=(FEATURES, ACTIONS))  # the game's secret


def policy(observations, weights):
    scores = np.exp(observations @ weights)
    return scores / scores.sum(axis=1, keepdims=True)


def act(learner, seed):
    random = np.random.default_rng(seed)
    while (weights := learner.recv()) is not None:
        observations = random.normal(size=(STEPS, FEATURES))
        actions = (policy(observations, weights).cumsum(axis=1) > random.random((STEPS, 1))).argmax(axis=1)
        rewards = actions == (observations @ BEST_WEIGHTS).argmax(axis=1)
        learner.send({"observations": observations, "actions": actions, "rewards": rewards})


def gradient(weights, observations, actions, rewards):
    surprise = np.eye(ACTIONS)[actions] - policy(observations, weights)
    return observations.T @ (surprise * (rewards - rewards.mean())[:, None]) / STEPS


def main():
    context, seeds = shmring.get_context("spawn"), itertools.count()
    weights, actors, rewards = np.zeros((FEATURES, ACTIONS)), {}, []

    def start_actor():
        ours, theirs = context.Pipe()
        with theirs:  # the actor must be its only holder, or the pipe would outlive it
            actors[ours] = context.Process(target=act, args=(theirs, next(seeds)), daemon=True)
            actors[ours].start()
        ours.send(weights)

    for _ in range(ACTORS):
        start_actor()
    while len(rewards) < UPDATES:
        for pipe in shmring.wait(actors):
            try:
                episode = pipe.recv()
                weights += gradient(weights, **episode)
                rewards.append(episode["rewards"].mean())
                if len(rewards) == UPDATES // 2:
                    actors[pipe].kill()
                    actors[pipe].join()
                pipe.send(weights)
            except (EOFError, BrokenPipeError):
                print("an actor has died: starting another")
                actors.pop(pipe).join()
                start_actor()
    for pipe, process in actors.items():
        pipe.send(None)
        process.join()
    print(f"reward rose from {rewards[0]:.2f} to {np.mean(rewards[-20:]):.2f}")


if __name__ == "__main__":
    main()
