/* The update of one element, for every device, in the language of formulas/all.def. Each takes the
 * adjusted settings `h`, the parameter `p`, its gradient `g` and the moments `m` in the order of
 * the rule's row. It advances the moments, and returns the new parameter. */

/* Where gradients stay zero, an average decays until it sticks at a subnormal number, and those
 * are many times slower to compute with. */
TD_INLINE T F(flush)(T x)
{
    return SELECT(ABS(x) < K(sizeof(S) == sizeof(float) ? FLT_MIN : DBL_MIN), K(0), x);
}

/* As torch.lerp, which is exact at both ends. */
TD_INLINE T F(average)(T old, T latest, double beta)
{
    T gap = latest - old;
    return F(flush)(beta > 0.5 ? old + K(1 - beta) * gap : latest - K(beta) * gap);
}

TD_INLINE T F(average_square)(T old, T latest, double beta)
{
    return F(flush)(old * K(beta) + K(1 - beta) * latest * latest);
}

TD_INLINE T F(sign)(T x)
{
    return TRUTH(x > K(0)) - TRUTH(x < K(0));
}

/* The gradient that the formulas get. */
TD_INLINE T F(direction)(const double *h, T p, T g)
{
    g = h[TD_SET_MAXIMIZE] != 0 ? -g : g;
    return h[TD_SET_WEIGHT_DECAY] != 0 ? g + K(h[TD_SET_WEIGHT_DECAY]) * p : g;
}

TD_INLINE T F(sgd)(const double *h, T p, T g, T *m)
{
    if (h[TD_SET_MOMENTUM] != 0) {
        m[0] = F(flush)(m[0] * K(h[TD_SET_MOMENTUM]) + K(1 - h[TD_SET_DAMPENING]) * g);
        g = h[TD_SET_NESTEROV] != 0 ? g + K(h[TD_SET_MOMENTUM]) * m[0] : m[0];
    }
    return p - K(h[TD_SET_LR]) * g;
}

TD_INLINE T F(adam)(const double *h, T p, T g, T *m)
{
    m[0] = F(average)(m[0], g, h[TD_SET_BETA1]);
    m[1] = F(average_square)(m[1], g, h[TD_SET_BETA2]);
    T square = m[1];
    if (h[TD_SET_AMSGRAD] != 0)
        square = m[2] = MAXIMUM(m[2], square);
    T scale = SQRT(square) * K(1 / h[TD_SET_CORRECTION]) + K(h[TD_SET_EPS]);
    return p * K(1 - h[TD_SET_DECOUPLED]) - K(h[TD_SET_LR]) * m[0] / scale;
}

TD_INLINE T F(nadam)(const double *h, T p, T g, T *m)
{
    m[0] = F(average)(m[0], g, h[TD_SET_BETA1]);
    m[1] = F(average_square)(m[1], g, h[TD_SET_BETA2]);
    T scale = SQRT(m[1]) * K(1 / h[TD_SET_CORRECTION]) + K(h[TD_SET_EPS]);
    T ahead = K(h[TD_SET_GRADIENT_LR]) * g + K(h[TD_SET_LR]) * m[0];
    return p * K(1 - h[TD_SET_DECOUPLED]) - ahead / scale;
}

TD_INLINE T F(radam)(const double *h, T p, T g, T *m)
{
    m[0] = F(average)(m[0], g, h[TD_SET_BETA1]);
    m[1] = F(average_square)(m[1], g, h[TD_SET_BETA2]);
    T delta = h[TD_SET_RECTIFIED] != 0 ? m[0] / (SQRT(m[1]) + K(h[TD_SET_EPS])) : m[0];
    return p * K(1 - h[TD_SET_DECOUPLED]) - K(h[TD_SET_LR]) * delta;
}

TD_INLINE T F(adagrad)(const double *h, T p, T g, T *m)
{
    m[0] += g * g;
    return p - K(h[TD_SET_LR]) * g / (SQRT(m[0]) + K(h[TD_SET_EPS]));
}

TD_INLINE T F(adadelta)(const double *h, T p, T g, T *m)
{
    m[0] = F(average_square)(m[0], g, h[TD_SET_SMOOTHING]);
    T delta = SQRT(m[1] + K(h[TD_SET_EPS])) / SQRT(m[0] + K(h[TD_SET_EPS])) * g;
    m[1] = F(average_square)(m[1], delta, h[TD_SET_SMOOTHING]);
    return p - K(h[TD_SET_LR]) * delta;
}

TD_INLINE T F(adamax)(const double *h, T p, T g, T *m)
{
    m[0] = F(average)(m[0], g, h[TD_SET_BETA1]);
    m[1] = MAXIMUM(m[1] * K(h[TD_SET_BETA2]), ABS(g) + K(h[TD_SET_EPS]));
    return p - K(h[TD_SET_LR]) * m[0] / m[1];
}

TD_INLINE T F(rmsprop)(const double *h, T p, T g, T *m)
{
    T square = m[0] = F(average_square)(m[0], g, h[TD_SET_SMOOTHING]);
    if (h[TD_SET_CENTERED] != 0) {
        m[1] = F(average)(m[1], g, h[TD_SET_SMOOTHING]);
        square -= m[1] * m[1];
    }
    T delta = g / (SQRT(square) + K(h[TD_SET_EPS]));
    if (h[TD_SET_MOMENTUM] != 0)
        delta = m[2] = F(flush)(m[2] * K(h[TD_SET_MOMENTUM]) + delta);
    return p - K(h[TD_SET_LR]) * delta;
}

TD_INLINE T F(rprop)(const double *h, T p, T g, T *m)
{
    T agreement = g * m[0];
    T eta = SELECT(agreement < K(0), K(h[TD_SET_ETA_MINUS]), K(1));
    eta = SELECT(agreement > K(0), K(h[TD_SET_ETA_PLUS]), eta);
    m[1] = MINIMUM(MAXIMUM(m[1] * eta, K(h[TD_SET_MIN_STEP])), K(h[TD_SET_MAX_STEP]));
    m[0] = SELECT(agreement < K(0), K(0), g);
    return p - F(sign)(m[0]) * m[1];
}
