// Input for cc1plus, with no headers, so that compiling it under callgrind is quick.
template <int Limit>
struct Sieve {
    bool composite[Limit] = {};

    int count_primes() {
        int primes = 0;
        for (int n = 2; n < Limit; n++) {
            if (composite[n]) continue;
            primes++;
            for (int multiple = 2 * n; multiple < Limit; multiple += n) composite[multiple] = true;
        }
        return primes;
    }
};

int primes_below_a_thousand() { return Sieve<1000>().count_primes(); }
