// Runs the whole graph of a dense model, in place of ggml's loop over its nodes.
//
// That loop has all threads meet after every node, in OpenMP's barrier, which makes a system call
// and spins for milliseconds. Here one thread does a run of small nodes, and the barrier is ours.
#pragma once

// Makes the processor's backends do so, whenever they are created by a thread that uses us.
void intercept_backends();
