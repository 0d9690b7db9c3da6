/* A git.exe for Wine that runs the host's git, since the tests of context receipts need one.
 *
 * A Unix program cannot write to Wine's pipes, so its output goes through two temporary files. */

#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

static LONG(WINAPI *run_on_host)(char *const argv[], int wait);
static char *(CDECL *host_path)(const WCHAR *path);

static char *utf8(const WCHAR *text) {
    int size = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *bytes = malloc(size);
    WideCharToMultiByte(CP_UTF8, 0, text, -1, bytes, size, NULL, NULL);
    return bytes;
}

static BOOL is_absolute(const WCHAR *text) {
    return (iswalpha(text[0]) && text[1] == L':') || wcsncmp(text, L"\\\\?\\", 4) == 0;
}

static void pass_on(const WCHAR *path, FILE *to) {
    FILE *from = _wfopen(path, L"rb");
    _setmode(_fileno(to), _O_BINARY);
    for (int byte; (byte = getc(from)) != EOF;) putc(byte, to);
    fclose(from);
    DeleteFileW(path);
}

/* The paths that rev-parse prints go back to Wine, where the host's root is drive Z. */
static char SCRIPT[] = "out=$1; exec >\"$1\" 2>\"$2\" </dev/null; shift 2; env -C \"$@\" || exit\n"
                       "case \"$*\" in *' rev-parse '*) sed -i 's|^/|Z:/|' \"$out\"; esac";

int wmain(int count, WCHAR **arguments, WCHAR **variables) {
    run_on_host = (void *)GetProcAddress(GetModuleHandleW(L"ntdll"), "__wine_unix_spawnvp");
    host_path = (void *)GetProcAddress(GetModuleHandleW(L"kernel32"), "wine_get_unix_file_name");

    WCHAR folder[MAX_PATH], out[MAX_PATH], err[MAX_PATH];
    GetTempPathW(MAX_PATH, folder);
    GetTempFileNameW(folder, L"out", 0, out);
    GetTempFileNameW(folder, L"err", 0, err);

    int room = count + 8;
    for (WCHAR **variable = variables; *variable; variable++) room++;
    char **command = calloc(room, sizeof *command), **next = command;
    char *start[] = {"/bin/sh", "-c", SCRIPT, "git", host_path(out), host_path(err), host_path(L".")};
    for (size_t place = 0; place < ARRAYSIZE(start); place++) *next++ = start[place];
    for (WCHAR **variable = variables; *variable; variable++) {
        if (wcsncmp(*variable, L"GIT_", 4) == 0) *next++ = utf8(*variable);
    }
    *next++ = "git";
    for (WCHAR **argument = arguments + 1; *argument; argument++) {
        *next++ = is_absolute(*argument) ? host_path(*argument) : utf8(*argument);
    }

    LONG status = run_on_host(command, TRUE);
    pass_on(out, stdout);
    pass_on(err, stderr);
    return status;
}
