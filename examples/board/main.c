/* Firmware that swings a pendulum up with the policy of sac.cpp, and meanwhile trains the model of dynamics.cpp on what
   it sees. The pendulum is simulated, as in support/pendulum.hpp. run.sh builds it for an emulated board. */

#include <math.h>
#include <stdio.h>

#include "learner.h"
#include "policy.h"
#include "predictor.h"

enum { episodes = 20, episode_steps = 200, batch_rows = learner_input_1_size };

static float angle, speed;

/* Applies an action from -1 to 1 for 50 ms, and returns the reward. */
static float apply(float action) {
  const float torque = 2 * action, tilt = remainderf(angle, 6.28318531f);
  const float cost = tilt * tilt + 0.1f * speed * speed + 0.001f * torque * torque;
  speed = fmaxf(-8, fminf(8, speed + 0.05f * (15 * sinf(angle) + 3 * torque)));
  angle += 0.05f * speed;
  return -cost;
}

static void act(const float* observation, float* action) {
  // [run-c]
  static policy_work work;
  policy_run(&work, observation, action);
  // [/run-c]
}

static learner_state learner;
static float situations[batch_rows][4], changes[batch_rows];

/* Returns how far off the model was for the newest row, before it learned from that. */
static float learn(int newest) {
  // [learn-c]
  static predictor_work work;
  float expected;
  predictor_run(&work, &learner.weights, situations[newest], &expected);
  if (newest == batch_rows - 1) learner_step(&learner, situations[0], changes);
  // [/learn-c]
  return fabsf(expected - changes[newest]);
}

int main(void) {
  float total = 0;
  int upright = 0;
  learner_init(&learner);
  for (int episode = 0; episode < episodes; ++episode) {
    float error = 0;
    angle = 6.28318531f * (((float)(episode * 7 % episodes) + 0.5f) / episodes - 0.5f);
    speed = 0;
    learner.learning_rate *= 0.9f;
    for (int step = 0; step < episode_steps; ++step) {
      float* const row = situations[step % batch_rows];
      const float before = speed;
      row[0] = cosf(angle), row[1] = sinf(angle), row[2] = speed;
      act(row, &row[3]);
      total += apply(row[3]);
      row[2] /= 8;
      changes[step % batch_rows] = speed - before;
      error += learn(step % batch_rows) / episode_steps;
    }
    upright += cosf(angle) > 0.9f;
    if (episode < 2 || episode >= episodes - 2) printf("error_in_thousandths %d\n", (int)(1000 * error));
  }
  printf("upright %d of %d\nmean_return %d\n", upright, episodes, (int)(total / episodes));
  return 0;
}
