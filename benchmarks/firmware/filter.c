/* A biquad filter, designed at run time, with its response printed in decibels. */
#include <math.h>

volatile double cutoff = 0.11;

int main(void) {
    double w = 2 * M_PI * cutoff, alpha = sin(w) / sqrt(2), a0 = 1 + alpha;
    double b = (1 - cos(w)) / 2 / a0, a1 = -2 * cos(w) / a0, a2 = (1 - alpha) / a0;
    for (int band = 1; band < 5; band++) {
        double s1 = 0, s2 = 0, power = 0;
        for (int n = 0; n < 24; n++) {
            double x = sin(n * band * 0.4), y = b * x + s1;
            s1 = 2 * b * x - a1 * y + s2, s2 = b * x - a2 * y, power += y * y;
        }
        printf("band %d: %7.2f dB\n", band, 10 * log10(power / 12));
    }
}
