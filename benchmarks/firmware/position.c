/* Parsing a receiver's sentences, and the distance and bearing between two of them. */
#include <math.h>

static const char *volatile sentences[] = {"$GPGLL,4916.45,N,12311.12,W", "$GPGLL,4807.03,N,01131.00,E"};

static double radians(double field, char side) {
    double degrees = floor(field / 100) + fmod(field, 100) / 60;
    return (side == 'S' || side == 'W' ? -degrees : degrees) * M_PI / 180;
}

int main(void) {
    double north[2], east[2];
    for (int i = 0; i < 2; i++) {
        char up, across;
        if (sscanf(sentences[i], "$GPGLL,%lf,%c,%lf,%c", north + i, &up, east + i, &across) != 4) puts("bad");
        north[i] = radians(north[i], up), east[i] = radians(east[i], across);
    }
    double turn = east[1] - east[0];
    double arc = acos(sin(north[0]) * sin(north[1]) + cos(north[0]) * cos(north[1]) * cos(turn));
    printf("%.1f km at %g\n", 6371 * arc, atan2(sin(turn), tan(north[1]) - cos(turn)) * 180 / M_PI);
}
