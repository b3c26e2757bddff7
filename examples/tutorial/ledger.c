// The program of docs/tutorial.md. It has three faults on purpose: a slow lookup, a lock that is
// held for too long, and a missing check for a null pointer.
//
//   ledger            makes many deposits
//   ledger audit      makes them while another thread audits the accounts
//   ledger close ID   closes one account
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// This keeps the functions apart in a profile, as they would be in a larger program.
#define SEPARATE __attribute__((noinline))

enum { ACCOUNTS = 5000, DEPOSITS = 1000000 };

struct account {
    int id;
    char owner[52];
    long balance;
};

static struct account accounts[ACCOUNTS];
static pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;

SEPARATE struct account *find_account(int id) {
#ifdef FIXED
    return id >= 0 && id < ACCOUNTS ? &accounts[id] : NULL;
#else
    for (int i = 0; i < ACCOUNTS; i++) {
        if (accounts[i].id == id)
            return &accounts[i];
    }
    return NULL;
#endif
}

SEPARATE unsigned sign_receipt(unsigned signature) {
    for (int round = 0; round < 500; round++)
        signature = signature * 31 + (signature >> 7);
    return signature;
}

SEPARATE unsigned deposit(int id, int amount) {
    pthread_mutex_lock(&ledger_lock);
    find_account(id)->balance += amount;
    pthread_mutex_unlock(&ledger_lock);
    return sign_receipt(id + amount);
}

SEPARATE void *audit(void *unused) {
    usleep(50 * 1000);
    pthread_mutex_lock(&ledger_lock);
    usleep(300 * 1000); // This stands for a write to a slow disk.
    pthread_mutex_unlock(&ledger_lock);
    return unused;
}

SEPARATE void close_account(int id) {
    struct account *account = find_account(id);
    account->balance = 0;
    printf("closed account %d\n", id);
}

int main(int argc, char **argv) {
    for (int id = 0; id < ACCOUNTS; id++)
        accounts[id].id = id;
    if (argc == 3 && strcmp(argv[1], "close") == 0) {
        close_account(atoi(argv[2]));
        return 0;
    }
    if (argc == 2 && strcmp(argv[1], "audit") == 0) {
        pthread_t auditor;
        pthread_create(&auditor, NULL, audit, NULL);
        pthread_detach(auditor);
    }
    unsigned receipts = 0;
    for (int i = 0; i < DEPOSITS; i++)
        receipts += deposit(i * 7 % ACCOUNTS, i % 100);
    printf("%d deposits, checksum %08x\n", DEPOSITS, receipts);
    return 0;
}
