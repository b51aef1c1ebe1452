// How the program behaves as a process, whatever the command.
#ifndef VAESTREAM_CLI_PROCESS_H_
#define VAESTREAM_CLI_PROCESS_H_

namespace vaestream::cli {

// Sets OpenMP up for a shared machine: threads that sleep while they wait, and no more of them than
// the cgroup's CPU limit. libgomp reads its settings before main, so unless the environment has
// them already this starts the program again, with the same process id and `argv`, and does not
// return.
void ConfigureOpenMp(char** argv);

// A signal handler that ends the process at once, with the status that a shell would report.
void ExitOnSignal(int number);

// The kernel drops a signal to process 1 of a container unless that has a handler for it.
void ExitOnSignalsAsInit();

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_PROCESS_H_
