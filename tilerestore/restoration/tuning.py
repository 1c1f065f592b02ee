T = dict(rounds=10, steps=20, sc=1.3, mom=.375, start=1.33, end=.867, endb=.89, endc=.29, lam=.121, lamb=-.14, lamr=2.24, warm=.585, cheb=.74, curve=.616, over=.78,
 t4=2., t8=2.4, t16=3.58, c4=.058, c8=.082, c16=.2, f4=1.9, f8=.82, f16=3.3, w4=.78, w16=.75, k4=1.39, k8=.76, k16=1.93, lin=.2, win=.5, chroma=1., nsat=1.,
 l0=.034, l0s=12, h=.56, hb=.36, hc=.37, w0=.365, mix=.5, l1=7., qc=.08, nr=5,
 R=4, Wd=2, hp=2.8, sig=1.7, ridge=.016, share=.04, damp=.5, inn=.2, floor=.1, tap=1.4, cap=.95, nb=1., fb=1., pw=1., raw=.01)
